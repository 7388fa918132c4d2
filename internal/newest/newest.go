// Package newest passes news to a reader that may be slow, without waiting for it.
package newest

// Put adds an item to a buffered channel. If that is full, it makes room by dropping
// the oldest item, and reports that it has.
func Put[Item any](queue chan Item, item Item) (dropped bool) {
	for {
		select {
		case queue <- item:
			return dropped
		default:
		}
		select {
		case <-queue:
			dropped = true
		default:
		}
	}
}
