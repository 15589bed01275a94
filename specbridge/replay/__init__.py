"""Replay buffers: the factories, the store, sampling, checkpoints and Reverb."""
