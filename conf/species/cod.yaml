# Atlantic cod, Gadus morhua.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": the published band starts at 100 Hz, but the paper has calls down to 30 Hz.
name: cod
sample_rate: 4000 # published
n_fft: 512 # published
hop: 10 # published
window_s: 0.32 # published
low_hz: 30 # ours
high_hz: 1300 # published
