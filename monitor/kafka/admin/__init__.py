"""What commands do to a deployment from outside its groups."""
