# Cockatiel, Nymphicus hollandicus.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": the monk parakeet's, another parrot with the same window.
name: cockatiel
sample_rate: 44100 # ours
n_fft: 1024 # ours
hop: 172 # ours
window_s: 0.5 # published
low_hz: 0 # published
high_hz: 8000 # published
