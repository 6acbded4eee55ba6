# Nocturnal flight calls of migrating songbirds, as in BirdVox-Full-Night.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": for thin, high calls of a tenth of a second.
name: flight_calls
sample_rate: 24000 # ours
n_fft: 256 # ours
hop: 94 # ours
window_s: 0.5 # published
low_hz: 2000 # ours
high_hz: 11000 # ours
