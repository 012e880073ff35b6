// Splits four processes into two pairs, each of which runs the model on its own input.
#include <mpi.h>
#include <shardc/runtime.h>
#include <stdio.h>

static void check(ShardcStatus status) {
  if (status) {
    fprintf(stderr, "%s\n", shardc_status_message(status));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char **argv) {
  int process;
  MPI_Comm pair;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &process);
  MPI_Comm_split(MPI_COMM_WORLD, process % 2, 0, &pair);

  ShardcLibrary *library;
  ShardcSession *session;
  check(shardc_library_open(argv[1], &library));
  check(shardc_session_create(library, &(ShardcOptions){.mpi_communicator = &pair}, &session));
  float x[] = {1, 2, 3, (float)(100 * (process % 2))}, sum;
  check(shardc_session_call(session, NULL, &(ShardcTensor){x, SHARDC_F32, 1, {4}}, 1,
                            &(ShardcTensor){&sum, SHARDC_F32}, 1));
  printf("process %d is rank %d and has %g\n", process, shardc_session_first_rank(session), sum);
  shardc_session_destroy(session);
  shardc_library_destroy(library);
  return MPI_Finalize();
}
