"""What the models see of a track."""
