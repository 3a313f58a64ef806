"""The Kalman filters behind online updates."""
