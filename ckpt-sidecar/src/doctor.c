/* Passes a token round a ring of ranks, each time by another stride, until the file `go` appears. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, done = 0;
    /* MANA does not restore the arguments. */
    char *go = strdup(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) puts("began");
    for (long round = 0; !done; round++) {
        long sent = round * size + rank, got;
        int stride = 1 + round / 16 % size, from = (rank + size - stride % size) % size;
        MPI_Sendrecv(&sent, 1, MPI_LONG, (rank + stride) % size, 0, &got, 1, MPI_LONG, from, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (got != round * size + from) MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0) {
            puts("step");
            fflush(stdout);
            done = access(go, F_OK) == 0;
        }
        MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD);
        usleep(100000);
    }
    MPI_Finalize();
    return 0;
}
