"""People's annotations, other tools' syllables, and the tables of groups and names."""
