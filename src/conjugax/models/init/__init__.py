"""Starting values, in the parts that several models share."""
