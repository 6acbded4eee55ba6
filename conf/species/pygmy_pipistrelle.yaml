# Pygmy pipistrelle, Pipistrellus pygmaeus.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: pygmy_pipistrelle
sample_rate: 256000 # published
n_fft: 256 # published
hop: 8 # published
window_s: 0.004 # published
low_hz: 40000 # published
high_hz: 100000 # published
