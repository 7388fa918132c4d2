# The job of jobs.py, for Sidekiq.
require "sidekiq"

class Work
  include Sidekiq::Worker

  def perform(name)
    File.write("/srv/#{name}.began", "")
    sleep 0.1 until File.exist?("/srv/#{name}.finish")
    File.write("/srv/#{name}.done", "")
  end
end
