"""Tables in text files, workbooks and HDF5: reading them as people save them, and writing results."""
