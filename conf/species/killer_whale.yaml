# Killer whale, Orcinus orca.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: killer_whale
sample_rate: 44100 # published
n_fft: 4096 # published
hop: 441 # published
window_s: 1.28 # published
low_hz: 500 # published
high_hz: 10000 # published
# The published scans had longer windows: --window-s 2 --step-s 0.5
