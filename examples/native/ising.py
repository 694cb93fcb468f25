#!/usr/bin/env python3
"""The magnetisation of a square lattice of spins at one temperature, by the Metropolis method.

It knows nothing of Brownian. To sweep it over the temperatures, with numpy travelling along:

    python3 -m venv venv && venv/bin/pip install numpy
    brownian map ising.py --env venv --input temperatures.csv -- --temperature {temperature}

Below a temperature of about 2.27 the spins line up, and the magnetisation nears 1.
"""

import argparse

import numpy as np


def magnetisation(temperature: float, size: int, sweeps: int, seed: int) -> float:
    random = np.random.default_rng(seed)
    spins = np.ones((size, size))
    colours = np.indices(spins.shape).sum(axis=0) % 2
    samples = []
    for _ in range(sweeps):
        # No two squares of one colour touch, so all of them can flip at once.
        for colour in (0, 1):
            neighbours = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            is_accepted = random.random(spins.shape) < np.exp(-2 * spins * neighbours / temperature)
            spins[is_accepted & (colours == colour)] *= -1
        samples.append(abs(spins.mean()))
    np.save("spins.npy", spins)
    return float(np.mean(samples[sweeps // 2 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the mean magnetisation, and saves the last spins.")
    parser.add_argument("--temperature", type=float, required=True)
    parser.add_argument("--size", type=int, default=64, help="the lattice's side, an even number")
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print(f"{magnetisation(given.temperature, given.size, given.sweeps, given.seed):.4f}")


if __name__ == "__main__":
    main()
