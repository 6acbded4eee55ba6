# Blue-winged and golden-winged warblers, Vermivora cyanoptera and V. chrysoptera.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: warbler
sample_rate: 44100 # published
n_fft: 512 # published
hop: 220 # published
window_s: 0.64 # published
low_hz: 3000 # published
high_hz: 9000 # published
