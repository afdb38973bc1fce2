"""What is counted and measured of syllables."""
