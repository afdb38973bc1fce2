"""Seeing syllables: moving skeletons, clips from the user's videos, and the page that shows them."""
