/* Merges the tallies that a kernel's blocks have left, in f64, and writes the vectors. */
#include "kernels/cuda/tally.cuh"

namespace ct {
namespace {

CT_DEVICE void merge_tallies(const ct_merge_params &p)
{
    const int across = 1 << p.place_shift, shares = CT_MERGE_THREADS >> p.place_shift;
    const int share = static_cast<int>(threadIdx.x) >> p.place_shift;
    const int64_t place = int64_t{blockIdx.x} * across + threadIdx.x % across;
    Tally<double> total;
    for (int64_t part = share; part < p.parts && place < p.places; part += shares)
        total.merge(p.results.dtype == CONVTUNE_F64
                        ? load_tally<double>(p.tallies, part * p.places + place)
                        : load_tally<float>(p.tallies, part * p.places + place));
    merge_in_block(total, share, shares, across);
    if (share == 0 && place < p.places)
        write_results(p.results, place, total);
}

} // namespace
} // namespace ct

CT_KERNEL(ct_merge_tallies, ct_merge_params, CT_MERGE_THREADS, 4, ct::merge_tallies)
