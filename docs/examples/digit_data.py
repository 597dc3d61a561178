"""The data and the model that the training examples share: scikit-learn's copy of the UCI digits."""

import torch
from sklearn.datasets import load_digits

torch.manual_seed(0)
images, digits = load_digits(return_X_y=True)
everything = torch.utils.data.TensorDataset(torch.tensor(images / 16).float(), torch.tensor(digits))
train, validation = torch.utils.data.random_split(everything, [1396, 401])


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
