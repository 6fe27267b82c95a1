"""What a denoiser did to real scans, with or without a reference."""
