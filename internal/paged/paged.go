// Package paged provides an array that grows a page at a time. Unlike append it
// never copies, and so leaves no garbage in proportion to its size.
package paged

// PageSize is the number of elements by which an Array grows and shrinks. A page
// of pointers, with the allocator's header, then fills a size class exactly.
const PageSize = 255

// An Array is empty at first.
type Array[T any] struct{ pages []*[PageSize]T }

// Len returns the number of elements.
func (a *Array[T]) Len() int { return len(a.pages) * PageSize }

// At returns the element at index i, which never moves.
func (a *Array[T]) At(i int) *T { return &a.pages[uint(i)/PageSize][uint(i)%PageSize] }

// Grow adds a page of zero elements.
func (a *Array[T]) Grow() { a.pages = append(a.pages, new([PageSize]T)) }

// Shrink drops the last page.
func (a *Array[T]) Shrink() {
	last := len(a.pages) - 1
	a.pages[last], a.pages = nil, a.pages[:last]
}
