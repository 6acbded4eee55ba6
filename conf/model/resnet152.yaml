name: resnet152.tv_in1k
