// A vector that only grows, and whose copies share its storage. The daemon's event thread appends to tables
// of millions of entries while queries read them on other threads; with this, a query's copy costs one
// pointer.
//
// A copy sees the elements that there were when it was made. The original appends past them, or moves to a
// larger buffer and leaves the old one to the copies, so no thread writes what another reads.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace allocprof {

template <class T>
class AppendOnlyVector {
 public:
  AppendOnlyVector() = default;
  AppendOnlyVector(std::initializer_list<T> elements) {
    for (const T& element : elements) push_back(element);
  }
  // The spare room stays with the original, so a copy that appends first moves to a buffer of its own.
  AppendOnlyVector(const AppendOnlyVector& other)
      : buffer_(other.buffer_), data_(other.data_), size_(other.size_), capacity_(other.size_) {}
  AppendOnlyVector(AppendOnlyVector&& other) noexcept { swap(other); }
  AppendOnlyVector& operator=(AppendOnlyVector other) noexcept {
    swap(other);
    return *this;
  }
  ~AppendOnlyVector() = default;

  size_t size() const { return size_; }
  const T& operator[](size_t index) const { return data_[index]; }

  void push_back(T element) {
    if (size_ == capacity_) grow();
    buffer_->push_back(std::move(element));
    size_++;
  }

 private:
  void swap(AppendOnlyVector& other) noexcept {
    std::swap(buffer_, other.buffer_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  void grow() {
    auto larger = std::make_shared<std::vector<T>>();
    larger->reserve(std::max<size_t>(2 * size_, 1));
    larger->insert(larger->end(), data_, data_ + size_);
    buffer_ = std::move(larger);
    data_ = buffer_->data();
    capacity_ = buffer_->capacity();
  }

  std::shared_ptr<std::vector<T>> buffer_;
  const T* data_ =
      nullptr;  // Copies read through this, and never touch the vector that the original changes.
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace allocprof
