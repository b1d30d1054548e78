"""What drives a stage exactly once: the control record, positions, sessions, the loop and changelogs."""
