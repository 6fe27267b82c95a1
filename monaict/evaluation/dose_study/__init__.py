"""The dose study: the detectability of inserted lesions against dose, with and without denoising."""
