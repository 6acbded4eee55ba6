# The primates of the ComParE 2021 challenge: chimpanzees, mandrills, red-capped mangabeys and guenons.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
name: primates
sample_rate: 44100 # published
n_fft: 2048 # published
hop: 137 # published
window_s: 0.4 # published
low_hz: 10 # published
high_hz: 4000 # published
