"""What `compare` and `name` read: labels for each frame, and the tables of groups and of names."""
