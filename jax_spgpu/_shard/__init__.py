"""Matrices whose rows are split over one axis of a mesh."""
