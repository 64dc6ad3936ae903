"""Pack a knapsack with DEAP's genetic algorithm. Only the line that registers `map` knows about the pool.

pip install deap
sos-exec run knapsack_deap.py -j 4
"""

import random

from deap import algorithms, base, creator, tools

from sos_exec import futures

WEIGHTS = (12, 7, 11, 8, 9, 6, 14, 5, 10, 3, 13, 4)
VALUES = (24, 13, 23, 15, 16, 11, 30, 7, 21, 4, 25, 9)
CAPACITY = 45

creator.create("Worth", base.Fitness, weights=(1.0,))
creator.create("Choice", list, fitness=creator.Worth)


def worth(choice):
    weight = sum(each for each, taken in zip(WEIGHTS, choice, strict=True) if taken)
    value = sum(each for each, taken in zip(VALUES, choice, strict=True) if taken)
    return (value if weight <= CAPACITY else CAPACITY - weight,)


toolbox = base.Toolbox()
toolbox.register("map", futures.map)
toolbox.register("evaluate", worth)
toolbox.register("mate", tools.cxUniform, indpb=0.5)
toolbox.register("mutate", tools.mutFlipBit, indpb=0.15)
toolbox.register("select", tools.selTournament, tournsize=2)

if __name__ == "__main__":
    random.seed(1)
    population = [creator.Choice(random.choices((0, 1), k=len(WEIGHTS))) for _ in range(300)]
    best = tools.HallOfFame(1)
    algorithms.eaSimple(population, toolbox, cxpb=0.6, mutpb=0.4, ngen=30, halloffame=best, verbose=False)
    print(f"best value: {best[0].fitness.values[0]:.0f}")
