/// A sparse matrix in compressed sparse row (CSR) form.
#[derive(Clone, Debug)]
pub struct SparseRows {
    /// The index in `entries` at which each row starts, followed by the number of entries.
    starts: Vec<usize>,
    entries: Vec<(usize, f64)>,
    columns: usize,
}

impl SparseRows {
    /// The matrix with these rows, each a list of columns with their weights.
    ///
    /// # Panics
    /// If a column is out of range.
    pub fn new<R: IntoIterator<Item = (usize, f64)>>(
        columns: usize,
        rows: impl IntoIterator<Item = R>,
    ) -> SparseRows {
        let rows = rows.into_iter();
        let count = rows.size_hint().0;
        let (mut starts, mut entries) = (Vec::with_capacity(count + 1), Vec::with_capacity(count));
        starts.push(0);
        for row in rows {
            row.into_iter().for_each(|entry| entries.push(entry));
            starts.push(entries.len());
        }
        assert!(entries.iter().all(|&(column, _)| column < columns));
        SparseRows { starts, entries, columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of entries in all rows.
    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    /// The columns and weights of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &[(usize, f64)] {
        &self.entries[self.starts[row]..self.starts[row + 1]]
    }

    /// The transposed matrix.
    #[must_use]
    pub fn transposed(&self) -> SparseRows {
        let mut rows = vec![Vec::new(); self.columns];
        for row in 0..self.rows() {
            self.row(row).iter().for_each(|&(column, weight)| rows[column].push((row, weight)));
        }
        SparseRows::new(self.rows(), rows)
    }
}
