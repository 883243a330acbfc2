// A Conv, ConvTranspose or MatMul seen as GEMMs, whatever its narrow type.
#pragma once

#include "backends/cpu/kernels/narrow/left_side.hpp"

namespace ferrule::cpu {

/// The GEMMs of one phase: one for each group, or for each matrix of a batch.
struct Gemm {
  LeftSide left;
  /// Its `groups` are the matrices. The depth goes by tap and then by channel.
  MatrixSource right;
  /// Groups with few filters are joined into one matrix, with so many blocks on its diagonal. `right` is of the result.
  Index joined = 1;
  /// Of each matrix.
  Index rows = 0;
  /// The output's row for each of A's, less `first_output`.
  Walk outputs;
  Index first_output = 0;
  /// How each further matrix moves the rows, the output's columns, and the bytes of the input.
  Index next_row = 0;
  Index next_column = 0;
  Index next_input = 0;
  /// Where each matrix of a computed right-hand side starts.
  Walk right_matrices;
};

/// The step with the float operator that a QuantisedProduct holds, and its first two inputs.
Step product_of(const Step& step);
Form output_form(const Op& product);

/// The input has lines or pixels. A phase may have no rows.
std::vector<Gemm> gemms_of(const Step& product, const Routines& simd, bool joins_groups);

/// An estimate, where one vector of words takes `vector_cycles`.
double gemm_microseconds(const Step& product, Index element_bytes, double vector_cycles, const Device& device);

/// Cuts GEMMs into tasks. A block of A's rows is prepared once and stays in cache, while blocks of columns pass it.
class TaskGrid {
 public:
  struct Block {
    Index matrix = 0;
    Index row = 0;
    Index rows = 0;
    Index column = 0;
    Index columns = 0;
    /// The first of the tasks that have the same rows.
    Index first_task = 0;
  };

  TaskGrid(Index matrices, Pieces rows, Pieces columns) : matrices_(matrices), rows_(rows), columns_(columns) {}
  /// For rows of A of so many bytes.
  static TaskGrid of(const Gemm& gemm, Index row_bytes, Index tile_height, const Device& device);

  Index tasks() const { return rows_.total == 0 ? 0 : matrices_ * rows_.count * columns_.count; }
  Index most_rows() const { return rows_.longest(); }
  Index most_columns() const { return columns_.longest(); }
  Block block(Index task) const;

 private:
  Index matrices_;
  Pieces rows_;
  Pieces columns_;
};

/// Lays out the scratch memory of one thread.
class Workspace {
 public:
  /// Gives the offset of a part that starts on a cache line.
  Index add(Index bytes) { return std::exchange(bytes_, bytes_ + round_up(bytes, line_bytes)); }
  /// Asks for memory that all threads use.
  void share(Index bytes) { shared_floats_ = round_up(bytes, line_bytes) / 4; }
  Index scratch_bytes(int threads) const { return threads * bytes_ + shared_floats_ * 4; }

  Byte* shared(const Call& call) const { return reinterpret_cast<Byte*>(call.shared_scratch(shared_floats_)); }
  template <class T>
  T* at(const Call& call, int thread, Index offset) const {
    return reinterpret_cast<T*>(reinterpret_cast<Byte*>(call.own_scratch(thread, shared_floats_)) + offset);
  }

  /// The `first_task` of the rows that the thread has prepared.
  Index& resident(const Call& call, int thread) const { return *at<Index>(call, thread, 0); }
  void forget(const Call& call, int threads) const {
    for (int thread = 0; thread < threads; ++thread) resident(call, thread) = -1;
  }

 private:
  Index bytes_ = line_bytes;
  Index shared_floats_ = 0;
};

}  // namespace ferrule::cpu
