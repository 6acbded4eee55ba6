name: resnet34.tv_in1k
