"""The switching linear dynamical system of tracked keypoints."""
