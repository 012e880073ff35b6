#include "runtime/core/boxes.h"

#include "runtime/core/elements.h"
#include "runtime/geometry/util.h"

void box_copy(const Box *box, Buffer target, Buffer source) {
  EACH_BOX_ROW (row, box)
    elements_convert(element_at(target.data, target.type, row.target), target.type,
                     element_at(source.data, source.type, row.source), source.type, row.length);
}

Span reduction_piece(const Transfer *transfer, int position, int members) {
  int64_t whole = transfer->source_elements;
  int64_t unit = transfer->record > 1 ? transfer->record : 64; // so pieces share no cache line
  int64_t block = round_up(divide_up(whole, members), unit),
          start = smaller(block * position, whole);
  return (Span){start, smaller(block, whole - start)};
}
