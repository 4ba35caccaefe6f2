#pragma once

#include <utility>

namespace nvmeofd {

/// A singly linked queue through the elements' `next` member: three instructions a push, and a
/// whole batch is taken at once. An element is in one queue at a time.
template <class T>
class Fifo {
public:
    Fifo() = default;
    Fifo(const Fifo&) = delete;
    Fifo& operator=(const Fifo&) = delete;

    bool empty() const { return head_ == nullptr; }
    T& front() const { return *head_; }
    T* first() const { return head_; }

    void push(T& element) {
        element.next = nullptr;
        *tail_ = &element;
        tail_ = &element.next;
    }

    T& pop() {
        T& element = *head_;
        drop_before(element.next);
        return element;
    }

    /// Removes the elements before `kept`, or all if it is null.
    void drop_before(T* kept) {
        head_ = kept;
        if (!head_) tail_ = &head_;
    }

    /// Appends the elements up to and including `last` to `other`.
    void move_front(T& last, Fifo& other) {
        *other.tail_ = head_;
        other.tail_ = &last.next;
        drop_before(std::exchange(last.next, nullptr));
    }

    /// Moves all elements of `other` to the end of this queue.
    void append(Fifo& other) {
        if (other.empty()) return;
        *tail_ = other.head_;
        tail_ = other.tail_;
        other.drop_before(nullptr);
    }

    /// Empties the queue and returns its first element, from which the others are chained.
    T* take_all() {
        T* const first = head_;
        head_ = nullptr;
        tail_ = &head_;
        return first;
    }

    /// Empties the queue through `visit`, which may push the element to any queue, this one too.
    template <class Visit>
    void consume(Visit visit) {
        for (T* element = take_all(); element;) {
            T* const following = element->next;
            visit(*element);
            element = following;
        }
    }

private:
    T* head_ = nullptr;
    T** tail_ = &head_;
};

}  // namespace nvmeofd
