"""What every layer needs from the machine: hosts, memory and disk, whole-file writes, compiling and messages."""
