# Monk parakeet, Myiopsitta monachus.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: monk_parakeet
sample_rate: 44100 # published
n_fft: 1024 # published
hop: 172 # published
window_s: 0.5 # published
low_hz: 500 # published
high_hz: 10000 # published
