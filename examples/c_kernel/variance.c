/* The variance of each row of a row-major matrix, written twice. */
#include <stddef.h>

void row_variance(const double* matrix, size_t rows, size_t columns, double* out) {
    for (size_t r = 0; r < rows; ++r) {
        const double* row = matrix + r * columns;
        double sum = 0;
        for (size_t c = 0; c < columns; ++c) {
            sum += row[c];
        }
        const double mean = sum / (double)columns;
        double squares = 0;
        for (size_t c = 0; c < columns; ++c) {
            squares += (row[c] - mean) * (row[c] - mean);
        }
        out[r] = squares / (double)columns;
    }
}

/* E[x^2] - E[x]^2 saves a pass and is the same in algebra. In floating point it loses digits when
 * the mean is large beside the spread. */
void row_variance_one_pass(const double* matrix, size_t rows, size_t columns, double* out) {
    for (size_t r = 0; r < rows; ++r) {
        const double* row = matrix + r * columns;
        double sum = 0;
        double squares = 0;
        for (size_t c = 0; c < columns; ++c) {
            sum += row[c];
            squares += row[c] * row[c];
        }
        const double mean = sum / (double)columns;
        out[r] = squares / (double)columns - mean * mean;
    }
}
