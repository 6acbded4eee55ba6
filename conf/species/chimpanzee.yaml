# Chimpanzee, Pan troglodytes.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: chimpanzee
sample_rate: 44100 # published
n_fft: 2048 # published
hop: 155 # published
window_s: 0.45 # published
low_hz: 0 # published
high_hz: 1500 # published
