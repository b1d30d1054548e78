"""What calmon stores: the encoding, the shapes of each format, and the migrations between them."""
