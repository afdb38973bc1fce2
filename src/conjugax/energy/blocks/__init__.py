"""The variables of an energy: global blocks, which all the data share, and local ones."""
