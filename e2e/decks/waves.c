/* Ranks trade 2 MB with a partner that changes as the run goes on, so some pairs first talk late.
   It runs for argv[1] steps, or until the file STOP appears. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORDS = 1 << 18 };
static unsigned long mine[WORDS], theirs[WORDS];

int main(int argc, char **argv) {
    int rank, size, stop = 0;
    long steps = atol(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    FILE *out = rank == 0 ? fopen("steps", "w") : NULL;
    if (rank == 0) puts("began");
    for (long step = 1; step <= steps && !stop; step++) {
        int stride = 1 + step / 150 % (size - 1);
        MPI_Sendrecv(mine, WORDS, MPI_UNSIGNED_LONG, (rank + stride) % size, 0, theirs, WORDS, MPI_UNSIGNED_LONG,
                     (rank + size - stride) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < WORDS; at++) mine[at] = 6364136223846793005UL * (mine[at] ^ theirs[at] >> 7) + rank + at;
        if (rank == 0) {
            fprintf(out, "%ld %lx\n", step, mine[step % WORDS]);
            fflush(NULL);
            stop = step % 10 == 0 && access("STOP", F_OK) == 0;
        }
        if (step % 10 == 0) MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    if (rank == 0) fclose(out);
    MPI_Finalize();
    return 0;
}
