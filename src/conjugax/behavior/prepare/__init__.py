"""From recordings as trackers write them to tracks that can be compared."""
