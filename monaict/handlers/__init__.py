"""Ignite handlers for training and inference."""
