# Chinstrap penguin, Pygoscelis antarcticus.
# "published" values are from the ANIMAL-SPOT paper or its authors' configs.
# "ours": for the harsh, harmonic syllables of the display call.
name: chinstrap_penguin
sample_rate: 22050 # ours
n_fft: 512 # ours
hop: 86 # ours
window_s: 0.5 # ours
low_hz: 200 # ours
high_hz: 8000 # ours
