// The other processes of a session: waiting for them with a deadline, and telling them of failures.
//
// A rank that fails sends the others a notice, which ends their waits. All then agree that the work
// is over, and go on under a new tag, so that no stale message is taken for a fresh one. After a
// missed deadline or an MPI error the ranks cannot agree, and the session is broken.
#pragma once

#include "runtime/mpi/threading.h"
#include "runtime/session/launcher.h"

typedef struct {
  int epoch, broken;
  char text[1000];
} Notice;

// One all-reduce takes the maximum of each field. With the negated subject, that gives the minimum
// subject too, and so tells whether all are equal.
typedef struct {
  int64_t failed, subject, negated_subject;
} Ballot;

// `world->launcher`
typedef struct {
  MPI_Comm duplicate, communicator; // of the parent: while it is being made, and once it is
  int rank, size;
  double timeout;
  int epoch;    // counts the failures so far
  bool broken;  // requests may still be pending, so their memory is never released
  bool noticed; // a notice of this epoch has come
  Notice notice, outgoing;
  Ballot cast, largest; // of a vote
  Scratch sent, received, terms;

  int count, capacity;
  struct Pending {
    int peer; // that the request waits for, or -1
    bool receives;
    MPI_Request request;
  } *pending;
} Peers;

SHARDC_MUST_USE ShardcStatus peers_check(Peers *peers, int error);
#define PEERS_CALL(peers, call) peers_check(peers, SERIALIZED(call))
SHARDC_MUST_USE ShardcStatus peers_usable(const Peers *peers);
// Start a message of any length.
SHARDC_MUST_USE ShardcStatus peers_send(Peers *peers, int peer, const void *data, int64_t bytes);
SHARDC_MUST_USE ShardcStatus peers_receive(Peers *peers, int peer, void *data, int64_t bytes);
// Room for the request of one of MPI's own collectives.
SHARDC_MUST_USE ShardcStatus peers_request(Peers *peers, MPI_Request **request);
// Waits for all requests; if `interruptible`, only until another rank fails.
SHARDC_MUST_USE ShardcStatus peers_wait(Peers *peers, bool interruptible);

typedef struct {
  bool any_failed, all_alike;
} VoteResult;

// Finds out whether any rank has failed, and whether all have the same subject, which is 0 or more.
SHARDC_MUST_USE ShardcStatus peers_vote(Peers *peers, bool failed, int64_t subject,
                                        VoteResult *outcome);
// Ends a piece of work, which `failure` says has failed here. Returns another rank's failure.
// `signature` is that of the call that the work has made, or 0.
SHARDC_MUST_USE ShardcStatus peers_finish(Peers *peers, ShardcStatus failure, int64_t signature);

extern const Transport mpi_transport;
