# torchvision's ImageNet weights (BSD 3-Clause), which fine-tune and quantise better than timm's later ones.
name: resnet18.tv_in1k
