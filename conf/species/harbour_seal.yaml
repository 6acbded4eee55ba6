# Harbour seal, Phoca vitulina.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": for low underwater roars that last seconds.
name: harbour_seal
sample_rate: 8000 # ours
n_fft: 1024 # ours
hop: 125 # ours
window_s: 2.0 # ours
low_hz: 30 # ours
high_hz: 2000 # ours
