/* Heat flowing out of a rod with cold ends, by explicit finite differences.
 * Usage: heat CELLS DIFFUSIVITY SECONDS. Prints the largest error against the exact solution. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s CELLS DIFFUSIVITY SECONDS\n", argv[0]);
        return 2;
    }
    int cells = atoi(argv[1]);
    double diffusivity = atof(argv[2]), seconds = atof(argv[3]), width = 1.0 / cells;
    long steps = ceil(seconds * diffusivity / (0.4 * width * width)); /* stable below 0.5 */
    double rate = diffusivity * seconds / steps / (width * width);
    double *heat = calloc(cells + 1, sizeof *heat);

    for (int i = 1; i < cells; i++) heat[i] = sin(M_PI * i * width);
    for (long step = 0; step < steps; step++) {
        double left = 0;
        for (int i = 1; i < cells; i++) {
            double own = heat[i];
            heat[i] += rate * (left - 2 * own + heat[i + 1]);
            left = own;
        }
    }

    double decay = exp(-diffusivity * M_PI * M_PI * seconds), error = 0;
    for (int i = 1; i < cells; i++) error = fmax(error, fabs(heat[i] - decay * sin(M_PI * i * width)));
    printf("%.3e\n", error);
    free(heat);
    return 0;
}
