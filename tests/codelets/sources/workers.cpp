#include <poplar/Vertex.hpp>

using namespace poplar;

static volatile unsigned arrivals[6];

// A running sum in three rounds. No worker starts one until all have ended the last.
struct Scan : MultiVertex {
  InOut<Vector<unsigned>> y;

  static void wait(unsigned worker) {
    const unsigned round = arrivals[worker] = arrivals[worker] + 1;
    for (const auto &other : arrivals) {
      while (other < round) {
      }
    }
  }

  void compute(unsigned worker) {
    volatile unsigned *sums = &y[0];
    for (unsigned gap = 1; gap < numWorkers(); gap *= 2) {
      const unsigned before = worker >= gap ? sums[worker - gap] : 0;
      wait(worker);
      sums[worker] = sums[worker] + before;
      wait(worker);
    }
  }
};

// Each worker first idles for as long as `y` says, and then takes the next ticket.
struct Queue : MultiVertex {
  InOut<Vector<unsigned>> y;

  void compute(unsigned worker) {
    static unsigned tickets;
    for (volatile unsigned left = 100 * y[worker]; left > 0; left = left - 1) {
    }
    y[worker] = __atomic_fetch_add(&tickets, 1, __ATOMIC_SEQ_CST);
  }
};

// After a barrier, each worker writes what another wrote before it, or what all the others write.
template <bool Clash> struct Late : MultiVertex {
  InOut<Vector<unsigned>> y;

  void compute(unsigned worker) {
    y[worker] = 10;
    Scan::wait(worker);
    y[Clash ? 0 : 5 - worker] = 20 + worker;
  }
};

// All read the count before any writes it.
struct LostUpdate : MultiVertex {
  InOut<Vector<unsigned>> y;

  void compute(unsigned worker) {
    static volatile unsigned count = 7;
    const unsigned seen = count;
    count = seen + 1;
    y[worker] = seen;
  }
};

static unsigned visits = 100;

struct Visit : Vertex {
  Output<Vector<unsigned>> y;

  void compute() { y[0] = ++visits; }
};

template <unsigned Times> struct Look : Vertex {
  Output<Vector<unsigned>> y;

  void compute() { y[0] = Times * visits; }
};

template <typename Element, bool Agree> struct Claim : MultiVertex {
  InOut<Vector<Element>> y;

  void compute(unsigned worker) { y[2] = Agree ? 50 : 50 + worker; }
};
using Shared = volatile unsigned;

template <typename Element> struct ClaimState : MultiVertex {
  InOut<Vector<unsigned>> y;
  Element last;

  void compute(unsigned worker) { last = 50 + worker; }
};
