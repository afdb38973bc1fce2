"""This file keeps another distribution's top-level `tests` package from hiding this one."""
