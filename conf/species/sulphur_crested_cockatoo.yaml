# Sulphur-crested cockatoo, Cacatua galerita.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": the monk parakeet's, another parrot with the same window.
name: sulphur_crested_cockatoo
sample_rate: 44100 # ours
n_fft: 1024 # ours
hop: 172 # ours
window_s: 0.5 # published
low_hz: 500 # published
high_hz: 10000 # published
