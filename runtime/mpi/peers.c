#include "runtime/mpi/peers.h"

#include "runtime/geometry/util.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  NOTICE_TAG = 0,
  DATA_TAGS = 32000,     // MPI promises tags up to 32767
  PIECE_BYTES = 1 << 20, // counts are ints
};
static const double BUSY_SECONDS = 50e-6, YIELD_SECONDS = 5e-3;

ShardcStatus peers_check(Peers *peers, int error) {
  if (error == MPI_SUCCESS)
    return NULL;
  peers->broken = true;
  char text[MPI_MAX_ERROR_STRING] = "";
  SERIALIZED(MPI_Error_string(error, text, &(int){0}));
  return status_error("MPI failed: %s", text);
}

ShardcStatus peers_usable(const Peers *peers) {
  REQUIRE(!peers->broken, "the session has lost a rank, and cannot be used again");
  return mpi_check_thread();
}

static ShardcStatus add_request(Peers *peers, struct Pending pending, MPI_Request **request) {
  TRY(peers_usable(peers));
  if (peers->count == peers->capacity) {
    int capacity = 2 * peers->capacity + 16;
    struct Pending *grown = realloc(peers->pending, capacity * sizeof *grown);
    if (!grown)
      return status_no_memory();
    peers->pending = grown;
    peers->capacity = capacity;
  }
  peers->pending[peers->count] = pending;
  *request = &peers->pending[peers->count++].request;
  **request = MPI_REQUEST_NULL;
  return NULL;
}

ShardcStatus peers_request(Peers *peers, MPI_Request **request) {
  return add_request(peers, (struct Pending){-1}, request);
}

static ShardcStatus start_message(Peers *peers, struct Pending pending, char *data, int64_t bytes) {
  int tag = 1 + peers->epoch % DATA_TAGS;
  for (int64_t at = 0; at < bytes; at += PIECE_BYTES) {
    int count = (int)smaller(PIECE_BYTES, bytes - at);
    MPI_Request *request;
    TRY(add_request(peers, pending, &request));
    TRY(PEERS_CALL(peers, pending.receives ? MPI_Irecv(data + at, count, MPI_BYTE, pending.peer,
                                                       tag, peers->communicator, request)
                                           : MPI_Isend(data + at, count, MPI_BYTE, pending.peer,
                                                       tag, peers->communicator, request)));
  }
  return NULL;
}

ShardcStatus peers_send(Peers *peers, int peer, const void *data, int64_t bytes) {
  return start_message(peers, (struct Pending){peer, false}, (char *)data, bytes);
}

ShardcStatus peers_receive(Peers *peers, int peer, void *data, int64_t bytes) {
  return start_message(peers, (struct Pending){peer, true}, data, bytes);
}

// ---- Waiting

static ShardcStatus read_notices(Peers *peers) {
  for (int arrived = peers->communicator != MPI_COMM_NULL; arrived;) {
    MPI_Status from;
    TRY(PEERS_CALL(peers,
                   MPI_Iprobe(MPI_ANY_SOURCE, NOTICE_TAG, peers->communicator, &arrived, &from)));
    Notice notice;
    if (arrived)
      TRY(PEERS_CALL(peers, MPI_Recv(&notice, sizeof notice, MPI_BYTE, from.MPI_SOURCE, NOTICE_TAG,
                                     peers->communicator, MPI_STATUS_IGNORE)));
    if (arrived && !peers->notice.broken &&
        (notice.broken ||
         notice.epoch > (peers->noticed ? peers->notice.epoch : peers->epoch - 1))) {
      peers->notice = notice;
      peers->noticed = true;
      peers->broken |= notice.broken;
    }
  }
  return NULL;
}

static ShardcStatus noticed_failure(const Peers *peers) {
  return status_error("%.*s", (int)sizeof peers->notice.text, peers->notice.text);
}

// Gives way to other processes as the wait grows. False once the deadline has passed.
static bool keep_waiting(const Peers *peers, double start) {
  double waited = seconds_now() - start;
  if (waited > YIELD_SECONDS)
    usleep(50);
  else if (waited > BUSY_SECONDS)
    sched_yield();
  return waited < peers->timeout;
}

static ShardcStatus missed_deadline(Peers *peers, int peer) {
  peers->broken = true;
  return peer < 0 ? status_error("some rank did not answer rank %d within %g s", peers->rank,
                                 peers->timeout)
                  : status_error("rank %d did not answer within %g s", peer, peers->timeout);
}

ShardcStatus peers_wait(Peers *peers, bool interruptible) {
  double start = seconds_now();
  for (int next = 0, done; next < peers->count; next += done) {
    TRY(PEERS_CALL(peers, MPI_Test(&peers->pending[next].request, &done, MPI_STATUS_IGNORE)));
    if (done)
      continue;
    TRY(read_notices(peers));
    if (peers->broken || (peers->noticed && interruptible))
      return noticed_failure(peers);
    if (!keep_waiting(peers, start))
      return missed_deadline(peers, peers->pending[next].peer);
  }
  peers->count = 0;
  return NULL;
}

ShardcStatus peers_vote(Peers *peers, bool failed, int64_t subject, VoteResult *outcome) {
  MPI_Request *request;
  TRY(peers_request(peers, &request));
  peers->cast = (Ballot){failed, subject, -subject};
  const Ballot *largest = &peers->largest;
  TRY(PEERS_CALL(peers,
                 MPI_Iallreduce(&peers->cast, &peers->largest, sizeof(Ballot) / sizeof(int64_t),
                                MPI_INT64_T, MPI_MAX, peers->communicator, request)));
  TRY(peers_wait(peers, false));
  *outcome = (VoteResult){largest->failed, largest->subject == -largest->negated_subject};
  return NULL;
}

// ---- Failures

// A notice is small enough for MPI to send at once, even to a rank that has stopped.
static void send_notices(Peers *peers, ShardcStatus failure) {
  Notice *notice = &peers->outgoing;
  *notice = (Notice){peers->epoch, peers->broken};
  snprintf(notice->text, sizeof notice->text, "rank %d failed: %s", peers->rank,
           shardc_status_message(failure));
  for (int peer = 0; peer < peers->size; peer++) {
    MPI_Request request;
    if (peer != peers->rank &&
        SERIALIZED(MPI_Isend(notice, sizeof *notice, MPI_BYTE, peer, NOTICE_TAG,
                             peers->communicator, &request)) == MPI_SUCCESS)
      SERIALIZED(MPI_Request_free(&request));
  }
}

// A receive that has begun is waited for. A send that nobody takes is left to MPI.
static ShardcStatus abandon_requests(Peers *peers) {
  for (int i = 0; i < peers->count; i++)
    if (peers->pending[i].request != MPI_REQUEST_NULL)
      TRY(PEERS_CALL(peers, peers->pending[i].receives
                                ? MPI_Cancel(&peers->pending[i].request)
                                : MPI_Request_free(&peers->pending[i].request)));
  return peers_wait(peers, false);
}

static ShardcStatus await_notice(Peers *peers) {
  for (double start = seconds_now(); !peers->noticed;) {
    TRY(read_notices(peers));
    if (!keep_waiting(peers, start))
      return missed_deadline(peers, -1);
  }
  return noticed_failure(peers);
}

ShardcStatus peers_finish(Peers *peers, ShardcStatus failure, int64_t signature) {
  TRY(mpi_check_thread());
  if (failure && !peers->noticed && !peers->outgoing.broken)
    send_notices(peers, failure);
  TRY(peers_usable(peers));
  TRY(abandon_requests(peers));
  VoteResult outcome;
  TRY(status_within(peers_vote(peers, failure != NULL, signature, &outcome),
                    "the vote that ends a call"));
  if (!outcome.any_failed && outcome.all_alike)
    return NULL; // a notice that has come is about the next piece of work
  ShardcStatus others = NULL;
  if (!outcome.any_failed)
    others = status_error("the processes make different calls, or have different sizes");
  else if (!failure)
    others = await_notice(peers);
  peers->epoch++;
  peers->noticed = peers->noticed && peers->notice.epoch >= peers->epoch;
  return others;
}
