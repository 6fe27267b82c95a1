"""What a denoiser does to virtual phantoms whose truth is known."""
